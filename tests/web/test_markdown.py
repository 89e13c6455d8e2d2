import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.webchat.markdown import Growing, blocks_of

REPLY = """## Your **order**

It has *two* parts, see [the list](https://example.com/a) or `ls -l`:

1. A ~~red~~ mug
   - large
2. Tea

| Item | Price |
| --- | --: |
| Mug | **9** |

> Thanks

```python
print(1)
```

Bye."""


def sketch(node):
    if isinstance(node, str):
        return node
    tag, attributes, *children = node
    return f"{tag}{list(attributes.values()) or ''}({''.join(map(sketch, children))})"


def text_of(node):
    return node if isinstance(node, str) else " ".join(map(text_of, node[2:]))


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("a **b *c*** `d`\r\n  e", "p(a strong(b em(c)) code(d)\n  e)"),
        ("2*3*4, __init__, C:\\_x, <b>&amp;", "p(2*3*4, __init__, C:\\_x, <b>&amp;)"),
        ("[a](javascript:x) ![b](https://x.y/z)", "p([a](javascript:x) a['https://x.y/z'](b))"),
        ("Steps:\n3. a\n\n3. b\n7. c", "p(Steps:\n3. a)ol[3](li(p(b))li[7](p(c)))"),
        ("1. a\n1. b", "ol[1](li(p(a))li(p(b)))"),
        ("- [x] a\n- [ ] b", "ul(li(p(☑ a))li(p(☐ b)))"),
        ("a\n---\n    b", "p(a)hr()p(b)"),
        ("```two words\nx\n```", "pre[''](two words\nx)"),
        (
            "a|b\n-|-:\n1<br>2|3|4",
            "table(thead(tr(th(a)th['right'](b)))tbody(tr(td(1\n2)td['right'](3|4))))",
        ),
        (">" * 40 + " deep", f"p({'>' * 40} deep)"),
    ],
)
async def test_markdown_becomes_elements_and_the_rest_stays_as_written(markdown, expected):
    assert "".join(map(sketch, await blocks_of(markdown))) == expected


async def drafts(pieces):
    growing, shown, text = Growing(), [], ""
    for piece in pieces:
        draft = await growing.draft(text := text + piece)
        yield (shown := shown[: draft.keep] + draft.blocks), draft


async def test_a_streamed_reply_shows_no_marker_and_takes_nothing_back():
    before = ""
    async for shown, draft in drafts(REPLY):
        words = re.sub(r"\s", "", "".join(map(text_of, shown)))
        assert not re.search(r"[*#`|~\[\]>]|https", words)
        assert words.startswith(before)
        assert len(draft.blocks) <= 2
        before = words
    assert shown == await blocks_of(REPLY)


PIECES = ["\n", "\n\n", "- ", "1. ", "> ", "  ", "```", "|", "|-|", "**", "`", "[", "# ", "\r"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*PIECES, "word", "more "]), max_size=30))
async def test_any_stream_ends_as_the_whole_text_reads_and_loses_no_word(pieces):
    pieces = [*pieces, "\n\nend"]
    whole = await blocks_of(text := "".join(pieces))
    assert [shown async for shown, _ in drafts(pieces)][-1] == whole
    assert "".join(map(sketch, whole)).count("word") == text.count("word")
