"""Teams' names for reactions. Some start with their code points, and the rest are its own words."""

import re
import sys

from bridge.values.emoji import as_emoji, custom, plain

# The first name of an emoji is the one that we send.
_NAMES = dict(
    pair.split("=")
    for pair in """
    like=👍 yes=👍 no=👎 heart=❤️ laugh=😆 surprised=😮 sad=🙁 angry=😠 angryface=😡 smile=🙂
    smileeyes=😊 happyface=😃 grinningfacewithsmilingeyes=😄 sweatgrinning=😅 rofl=🤣 cwl=😂 wink=😉
    hearteyes=😍 inlove=🥰 stareyes=🤩 think=🤔 salute=🫡 wonder=🤨 speechless=😐 unamused=😒
    party=🥳 cool=😎 confused=😕 cry=😢 loudlycrying=😭 screamingfear=😱 disappointed=😞 poop=💩
    skull=💀 brokenheart=💔 ok=👌 victory=✌️ crossedfingers=🤞 fingerscrossed=🤞 clappinghands=👏
    clap=👏 handsinair=🙌 handshake=🤝 praying=🙏 muscle=💪 facepalm=🤦 idea=💡 launch=🚀
    1f44b_wavinghand=👋 hi=👋 1f440_eyes=👀 2705_whiteheavycheckmark=✅ 1f4cc_pushpin=📌
    1f4af_hundredpointssymbol=💯 1f917_huggingface=🤗 1f92f_explodinghead=🤯 270d_writinghand=✍️
    """.split()  # noqa: SIM905
)
_SENT = {plain(sign): name for name, sign in reversed(_NAMES.items())}
_TONED = re.compile(r"(.*?)(?:-tone([1-5]))?", re.DOTALL)
_CODE_POINTS = re.compile(r"(?:[0-9a-f]{4,5}_)+")
_LIGHTEST = 0x1F3FB


def name_of(emoji: str) -> str | None:
    return _SENT.get(plain(emoji))


def emoji_of(reaction: str) -> str:
    found = _TONED.fullmatch(reaction)
    assert found
    name, tone = found.groups()
    sign = _NAMES.get(name)
    if not sign and (points := _CODE_POINTS.match(name)):
        numbers = [min(int(each, 16), sys.maxunicode) for each in points[0].split("_")[:-1]]
        sign = as_emoji("".join(map(chr, numbers)))
    if not (sign := sign or as_emoji(name)):
        # A company's own is its name, then ";" and where it is stored.
        return custom(name.partition(";")[0])
    return plain(sign)[0] + chr(_LIGHTEST + int(tone) - 1) + plain(sign)[1:] if tone else sign
