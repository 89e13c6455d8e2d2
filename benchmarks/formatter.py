"""Shows that formatting is linear in the length of hostile Markdown, and times the plain path.

    python -m benchmarks.formatter [DIALECT ...]

Exits with 1 if four times the text costs more than eight times the CPU.
"""

import sys
import time
import timeit

from bridge.channels import formatting
from bridge.values.limits import MAX_TEXT_CHARS

LIMITS = {
    "TELEGRAM": 4096,
    "SLACK": 4000,
    "GOOGLE_CHAT": 4000,
    "WHATSAPP": 4096,
    "PLAIN": 1600,
    "DISCORD": 2000,
    "MATRIX": 60_000,
    "EMAIL": 1_000_000,
}
MAX_GROWTH = 8
NOISE_S = 0.02


def repeated(unit, before="", after=""):
    return lambda size: before + unit * (size // len(unit)) + after


def nested(opening, closing):
    def text(size):
        depth = size // len(opening + closing)
        return opening * depth + "a" + closing * depth

    return text


CASES = {
    "ordinary reply": repeated(
        "## Plan\n\n- **Read** the [guide](https://a.example/x), then `run`.\n\n"
    ),
    "open brackets": repeated("[", "*"),
    "nested brackets": nested("[", "](https://a.example)"),
    "nested images": nested("![", "](https://a.example)"),
    "open links": repeated("[a](https://a.example/"),
    "open titles": repeated('[a](https://a.example "'),
    "open destinations": repeated("[a](<https://b"),
    "code across labels": repeated("[`](https://a.example) "),
    "brackets in one label": repeated("[a]", "[", "](https://a.example)"),
    "links": repeated("[a](https://a.example) "),
    "one long URL": repeated("a_", "[a](https://a.example/", ")"),
    "bare URLs": repeated("http://a(", "*a "),
    "URL punctuation": repeated(".", "*a http://"),
    "angle brackets": repeated("<http://a"),
    "openers": repeated("*a _b "),
    "mismatched markers": repeated("*a_ "),
    "nested emphasis": nested("*a **b ", " b** a*"),
    "dense styles": repeated("*a* "),
    "strikes": repeated("~~a "),
    "stars": repeated("*"),
    "underscores": repeated("__a_"),
    "backslashes": repeated("\\*a "),
    "backtick runs": lambda size: "".join("`" * n + "a" for n in range(1, int((2 * size) ** 0.5))),
    "code spans": repeated("`a` "),
    "fences": repeated("```\na\n"),
    "one code line": repeated("a", "```\n"),
    "nested quotes": repeated("> "),
    "lazy quotes": repeated("> a\nb\n"),
    "nested lists": repeated("- ", after="*a*"),
    "headings": repeated("# a\n"),
    "blank lines": repeated("\n", "*a*", "b"),
    "spaces": repeated(" ", "**a", "b**"),
    "ragged table": lambda size: "a|" * (size // 4) + "\n-|-\n" + "|\n" * (size // 4),
    "table rules": repeated("-|-\n"),
    "escapes": repeated("<&@here"),
    "flags": repeated("🇫🇷", "*a* "),
    "one grapheme": repeated("\u0301", "*a* e"),
    "joined emoji": repeated("👩\u200d", "*a* "),
}


def cpu_s(text, name):
    started = time.process_time()
    formatting.render(text, getattr(formatting, name), LIMITS[name])
    return time.process_time() - started


def main(names):
    text = "Your order left the warehouse today and should arrive on Friday."
    plain_s = timeit.timeit(
        lambda: formatting.render(text, formatting.TELEGRAM, 4096),
        number=100_000,
        timer=time.process_time,
    )
    print(f"plain text: {plain_s * 10:.2f} µs")
    cpu_s("*imports*", "PLAIN")
    print(f"{'case':24}{'slowest dialect':18}{'ms at 100,000':>14}{'growth from 25,000':>20}")
    linear = True
    for case, build in CASES.items():
        short, long = build(MAX_TEXT_CHARS // 4), build(MAX_TEXT_CHARS)
        times = [(cpu_s(long, name), cpu_s(short, name), name) for name in names]
        linear &= all(full <= MAX_GROWTH * quarter + NOISE_S for full, quarter, _ in times)
        full, quarter, name = max(times)
        print(f"{case:24}{name.lower():18}{full * 1000:14.1f}{full / quarter:19.1f}x", flush=True)
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main([name.upper() for name in sys.argv[1:]] or list(LIMITS)))
