import html
import json
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.channels import formatting
from bridge.channels.formatting import (
    DISCORD,
    EMAIL,
    MATRIX,
    PLAIN,
    SLACK,
    TELEGRAM,
    WHATSAPP,
    render,
    with_numbered_choices,
)
from bridge.values.messages import Choice, Part, Reply

NAMES = ["TELEGRAM", "SLACK", "WHATSAPP", "PLAIN", "DISCORD", "MATRIX", "EMAIL", "GOOGLE_CHAT"]
DIALECTS = [getattr(formatting, name) for name in NAMES]
every_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=NAMES)
FAMILY = "👩\u200d👩\u200d👧\u200d👦"

ORDINARY = [
    "2*3*4 = 24 and 2**3**4 is more",
    "a * b * c, (a+b)*(c+d)*(e)",
    "open __init__.py or call __init__ and __post_init__",
    "snake_case_name, _private and __mangled",
    "def f(*args, **kwargs)",
    "rm *.txt *.py *.* src/**/*.py a/*/b/*/c",
    "SELECT COUNT(*), MAX(*) FROM t",
    "f***ing s*** costs 5* or 4*",
    "a < b && c > d, AT&T, &amp; and &#42;",
    '<b>bold</b> <script>alert("x")</script> <!-- note --> <a@b.example>',
    r"C:\Users\sam\*.txt, \\server\share\_old, \d+\.\d+ and \(x\)",
    r"¯\_(ツ)_/¯",
    "one\ntwo  \n  three\n\n\n    four\\\nfive_",
    "1. one\n1. one again\n7) seven\n1984. A year\n* star\n- dash",
    "Title\n=====\n\n---\n***\n______",
    "#hashtag, order #12\n>5 items",
    "handlers[name](arg), [1]: https://a.example, [x](javascript:alert(1))",
    "~5 min, ~/bin and ~/lib",
    "a | b || c",
    r"$\hat{y}_i = x_{i}$ and $a *b* c$",
    "$$\n\\sum _i a_{i} *b* c_\n$$",
    r"\(a _b_ c\) or \[ x *y* z \]",
    r"\hat{y}_i = x_{i}, |v|_2 = w_{2}, a^{*} + b^{*}, f'_n = g_{n}",
    "press *\ufe0f\u20e3 or *\ufe0f\u20e3",
]


def only(markdown, dialect):
    (part,) = render(markdown, dialect, 4096)
    return part


def units(text):
    return len(text.encode("utf-16-le")) // 2


def size(part, dialect):
    if dialect is MATRIX:
        bodies = [part.text, *(part.extra or {}).values()]
        return sum(len(json.dumps(body, ensure_ascii=False).encode()) for body in bodies)
    return units(part.text)


def styled(part):
    """Each of a Telegram part's entities, with the text that it covers."""
    data = part.text.encode("utf-16-le")
    return [
        (e["type"], data[2 * e["offset"] : 2 * (e["offset"] + e["length"])].decode("utf-16-le"))
        for e in (part.extra or {}).get("entities", ())
    ]


class Page(HTMLParser):
    """Reads a fragment, and insists that its tags are ours and are balanced."""

    def __init__(self, fragment):
        super().__init__()
        self.text, self.open = "", []
        self.feed(fragment)
        self.close()
        assert not self.open

    def handle_starttag(self, tag, attrs):
        assert tag in {"br", "strong", "em", "del", "code", "pre", "blockquote", "a"}
        for name, value in attrs:
            assert name in {"href", "class"}
            assert re.match(r"(?i)https?://|mailto:|tel:|language-", value)
        if tag == "br":
            self.text += "\n"
        else:
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data.replace("\xa0", " ")


@every_dialect
def test_plain_text_comes_back_as_the_same_string(dialect):
    text = "Thanks! It ships on Friday.\n\n1. Pack\n2. Send (soon) 👍 "
    (part,) = render(text, dialect, 4096)
    assert part == Part(text)
    assert part.text is text


def test_plain_text_never_loads_the_parser():
    program = (
        "import sys; from bridge.channels.formatting import TELEGRAM, render;"
        "render('Order #12 for snake_case: 1 < 2 & [ok]!', TELEGRAM, 4096);"
        "print({'markdown_it', 'regex'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@every_dialect
@pytest.mark.parametrize("text", ["", " \n\t"])
def test_blank_text_has_no_parts(dialect, text):
    assert render(text, dialect, 100) == []


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_arrives_as_written(text):
    for dialect in (TELEGRAM, PLAIN, MATRIX, EMAIL):
        assert only(text, dialect) == Part(text)
    assert re.sub(r"\\([^\w\s]|_)", r"\1", only(text, DISCORD).text) == text
    assert only(text, WHATSAPP).text.replace("`", "") == text
    assert re.sub("[`\u200b]", "", html.unescape(only(text, SLACK).text)) == text
    assert Page(only(f"**a** {text}", EMAIL).extra["html"]).text == f"a {text}"


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        (SLACK, "*Plan*\n*b* _i_ ~s~ `a&lt;b` <https://a.example/?x=1&amp;y|l>\n> q\n```\nx\n```"),
        (WHATSAPP, "*Plan*\n*b* _i_ ~s~ `a<b` l (https://a.example/?x=1&y)\n> q\n```\nx\n```"),
        (PLAIN, "Plan\nb i ~~s~~ a<b l (https://a.example/?x=1&y)\n> q\nx"),
        (
            DISCORD,
            "**Plan**\n**b** *i* ~~s~~ `a<b` [l](https://a.example/?x=1&y)\n> q\n```py\nx\n```",
        ),
    ],
    ids=["slack", "whatsapp", "plain", "discord"],
)
def test_each_dialect_has_its_own_markers(dialect, expected):
    markdown = "# Plan\n**b** _i_ ~~s~~ `a<b` [l](https://a.example/?x=1&y)\n> q\n```py\nx\n```"
    assert only(markdown, dialect) == Part(expected)
    assert only(markdown.replace("\n", "\r\n"), dialect) == Part(expected)


def test_telegram_entities_count_utf16_units():
    part = only("😀 **b😀 *i*** [l](https://a.example/é)\n> q\n```py\nx\n```", TELEGRAM)
    assert part.text == "😀 b😀 i l\nq\nx"
    assert styled(part) == [
        ("bold", "b😀 i"),
        ("italic", "i"),
        ("text_link", "l"),
        ("blockquote", "q"),
        ("pre", "x"),
    ]
    assert part.extra["entities"][2]["url"] == "https://a.example/é"
    assert part.extra["entities"][4]["language"] == "py"


def test_html_comes_with_a_plain_body():
    part = only('**<b>** [l](https://a.example/"x)\n```py\na\n b\n```\nend', MATRIX)
    assert part.text == '<b> l (https://a.example/"x)\na\n b\nend'
    assert part.extra == {
        "html": '<strong>&lt;b&gt;</strong> <a href="https://a.example/&quot;x">l</a>'
        '<pre><code class="language-py">a\n b</code></pre>end'
    }


@pytest.mark.parametrize(
    ("markdown", "text", "styles"),
    [
        ("**Note:**read", "Note:read", [("bold", "Note:")]),
        ("这是**重点：**内容", "这是重点：内容", [("bold", "重点：")]),
        (
            "**a**/**b** __two words__",
            "a/b two words",
            [("bold", w) for w in ("a", "b", "two words")],
        ),
        (
            "**https://a.example/_x_**.",
            "https://a.example/_x_.",
            [("bold", "https://a.example/_x_")],
        ),
        (r"\*not italic\*", "*not italic*", []),
        ("<https://a.example>", "https://a.example", []),
        ("![cat](https://a.example/c.png)", "cat", [("text_link", "cat")]),
        ("[](https://a.example)", "https://a.example", []),
        ("[app](http://localhost:80)", "app (http://localhost:80)", []),
        ("[https://a.example](https://b.example)", "https://a.example (https://b.example)", []),
        ("1. Run:\n   ```sh\n   ls\n    -l\n   ```", "1. Run:\nls\n -l", [("pre", "ls\n -l")]),
        ("- ```\n  *a*\n  ```\nb", "-\n*a*\nb", [("pre", "*a*")]),
        ("````\n```\n````", "```", [("pre", "```")]),
        ("```py\nstill streaming", "still streaming", [("pre", "still streaming")]),
        ("```\n```", "```\n```", []),
        ("- *a\n- b*", "- *a\n- b*", []),
    ],
)
def test_markdown_is_read_as_a_writer_means_it(markdown, text, styles):
    part = only(markdown, TELEGRAM)
    assert (part.text, styled(part)) == (text, styles)


def test_a_table_is_set_in_columns():
    part = only("Prices:\n| Plan | **EUR** |\n|:--|--:|\n| Annual | 90 | extra |", TELEGRAM)
    assert styled(part) == [("pre", "Plan   | EUR\n-------|----\nAnnual | 90  | extra")]


@pytest.mark.parametrize("dialect", [SLACK, WHATSAPP], ids=["slack", "whatsapp"])
def test_a_word_that_the_chat_would_style_is_set_as_code(dialect):
    assert only("see __init__.py", dialect).text == "see `__init__.py`"
    assert only("snake_case_name, 2*3*4, ~5", dialect).text == "snake_case_name, 2*3*4, ~5"


def test_discord_does_not_renumber_lines():
    assert only("1. a\n2. b", DISCORD).text == "1. a\n2. b"
    assert only("3. a\n7. b", DISCORD).text == "3\\. a\n7\\. b"


@pytest.mark.parametrize(
    ("dialect", "mention"),
    [
        *((SLACK, m) for m in ("<!channel>", "<!here|x>", "<!subteam^S1>", "<@U1>", "@everyone")),
        *((DISCORD, m) for m in ("@everyone", "@here", "<@&12>")),
        (MATRIX, "@room"),
    ],
)
def test_mass_mentions_are_disarmed(dialect, mention):
    for markdown in (mention, f"**{mention}** lunch", f"[{mention}](https://a.example)"):
        assert mention not in only(markdown, dialect).text


def test_markup_cannot_assemble_a_mention():
    assert "@everyone" not in only("@**everyone**", SLACK).text
    assert "<!here>" not in only("`<!here>` ```\n<!here>", SLACK).text
    assert "@room" not in only("@`room`", MATRIX).text


@every_dialect
@pytest.mark.parametrize("grapheme", ["😀", ".", "&", FAMILY, "🇫🇷", "e\u0301", "क्षि"])
def test_a_long_run_is_cut_between_graphemes_within_the_limit(dialect, grapheme):
    parts = render(grapheme * 4500, dialect, 1600)
    assert all(size(part, dialect) <= 1600 for part in parts)
    assert sum(part.text.count(grapheme) for part in parts) == 4500


def test_a_grapheme_longer_than_the_limit_is_cut():
    text = "e" + "\u0301" * 250
    parts = render(text, TELEGRAM, 100)
    assert "".join(part.text for part in parts) == text
    assert max(units(part.text) for part in parts) <= 100


def test_cuts_prefer_paragraphs_then_sentences_then_words():
    def texts(markdown):
        return [part.text for part in render(markdown, PLAIN, 20)]

    assert texts("One two three.\n\nGo. Four five") == ["One two three.", "Go. Four five"]
    assert texts("One two three. Go on now") == ["One two three.", "Go on now"]
    assert texts("One two three four fiver") == ["One two three four", "fiver"]


def test_bold_goes_on_across_a_cut():
    markdown = f"**{'word ' * 2000}end**"
    assert all(styled(part) == [("bold", part.text)] for part in render(markdown, TELEGRAM, 4096))
    parts = render(markdown, SLACK, 4000)
    assert len(parts) == 3
    assert all(re.fullmatch(r"\*\w[\w ]+\w\*", part.text) for part in parts)


def test_a_code_block_is_fenced_again_in_each_part():
    parts = render(f"```py\n{'x' * 9000}\n```", DISCORD, 2000)
    lines = [re.fullmatch(r"```py\n(x+)\n```", part.text)[1] for part in parts]
    assert "".join(lines) == "x" * 9000


def test_code_is_cut_between_lines_and_keeps_its_indentation():
    code = "\n".join(f"    line({n})" for n in range(50))
    assert "\n".join(part.text for part in render(f"```\n{code}\n```", TELEGRAM, 100)) == code


def test_a_fence_inside_code_does_not_end_it():
    for dialect in (SLACK, WHATSAPP, DISCORD):
        assert only("`````\n````\n@x\n`````", dialect).text.count("```") == 2


@every_dialect
def test_urls_are_never_changed_or_cut(dialect):
    urls = ["https://a.example/_x_y_", "https://b.example/" + "p_" * 60 + "q"]
    for padding in range(0, 200, 7):
        parts = render(f"{'x' * padding}:{urls[0]} {urls[1]} {'&_' * 99}", dialect, 200)
        assert all(any(url in part.text for part in parts) for url in urls)


def test_no_telegram_part_has_more_entities_than_telegram_shows():
    parts = render("[a](https://a.example) " * 250, TELEGRAM, 4096)
    assert [len(styled(part)) for part in parts] == [100, 100, 50]


def test_choices_are_listed_by_number():
    choices = (Choice("Yes", "a"), Choice("Not\nnow", "b"))
    assert with_numbered_choices(Reply("Go?\n", choices)) == "Go?\n\n1. Yes\n2. Not now"
    assert with_numbered_choices(Reply("", choices)) == "1. Yes\n2. Not now"
    assert with_numbered_choices(Reply("Go?")) == "Go?"


# Markup and syntax are ASCII, so every one of these must come out, whole and in order.
CONTENT = ["é", "ж", "字", "😀", FAMILY, "🇫🇷", "ü\u0301"]
SYNTAX = [
    *"*_`~[]()<>&\\|#!@-:. \n",
    *["**", "~~", "```", "\n```\n", "\n\n", "\n> ", "\n# ", "\n- ", "\n1. ", "\n|-|-|\n", "\r\n"],
    *["](https://a.example/x_y)", "https://b.example/ ", "@everyone", "@room", " *", "* ", "    "],
]
hostile = st.lists(st.sampled_from(CONTENT * 3 + SYNTAX), max_size=120).map("".join)


def content(text):
    return [grapheme for grapheme in regex.findall(r"\X", text) if grapheme in CONTENT]


@every_dialect
@settings(max_examples=150)
@given(markdown=hostile, limit=st.integers(40, 300))
def test_no_text_is_lost_and_no_limit_is_broken(dialect, markdown, limit):
    parts = render(markdown, dialect, limit)
    assert bool(parts) == bool(markdown.strip())
    shown = [re.sub("\u200b", "", part.text) for part in parts]
    assert [grapheme for text in shown for grapheme in content(text)] == content(markdown)
    for part in parts:
        assert part.text.strip()
        assert size(part, dialect) <= limit
        if dialect is TELEGRAM:
            assert all(text for _, text in styled(part))
        elif part.extra:
            assert content(Page(part.extra["html"]).text) == content(part.text)


@settings(max_examples=150)
@given(markdown=hostile, limit=st.integers(40, 300))
def test_cutting_drops_nothing_but_white_space(markdown, limit):
    def visible(parts):
        return "".join("".join(part.text.split()) for part in parts)

    markdown = markdown.replace("](", "] (")
    assert visible(render(markdown, TELEGRAM, limit)) == visible(render(markdown, TELEGRAM, 10**6))


@every_dialect
@settings(max_examples=150)
@given(markdown=st.lists(st.sampled_from(["a", "é", *SYNTAX]), max_size=6).map("".join))
def test_the_fast_path_agrees_with_the_parser(dialect, markdown):
    markdown = f"{markdown}z".strip()
    # A carriage return forces a parse, and is then dropped as trailing white space.
    assert render(markdown, dialect, 500) == render(markdown + "\r", dialect, 500)


@pytest.mark.parametrize(
    "pair", [("$5", "$10"), ("5$", "10$"), ("$HOME", "$PATH"), ("$x_i$", "$y_{i}$"), ("$", "US$")]
)
def test_prices_and_variables_are_no_formula_and_a_formula_can_be_bold(pair):
    part = only("**{}** or **{}**".format(*pair), TELEGRAM)
    assert styled(part) == [("bold", each) for each in pair]
