"""Times the reading of one mail, from its bytes to an event.

python -m benchmarks.mail
"""

import base64
import logging
import time

import structlog

from bridge.channels.email.addresses import Stamp
from bridge.channels.email.copies import prints_of
from bridge.channels.email.reading import Mail, Reader

READER = Reader(own="desk@example.test", authserv_id=None, by_sender=False, replies_per_hour=20)
OURS = "Which size would you like?"
HEAD = (
    "From: Sam <sam@example.com>\nSubject: Re: Hat\n"
    f"In-Reply-To: {Stamp('', 0, 1, prints_of(OURS, '')).write('a', 'example.test')}\n"
)
WROTE = "On 3 Jan 2027, Desk wrote:"


def multipart(subtype, *parts, boundary="b"):
    body = "".join(f"--{boundary}\n{part}\n" for part in parts)
    return f"Content-Type: multipart/{subtype}; boundary={boundary}\n\n{body}--{boundary}--\n"


def nested(part, depth):
    for level in range(depth):
        part = multipart("mixed", part, boundary=f"level{level}")
    return part


def cases():
    html = f"Content-Type: text/html\n\n<p>Large<p>{WROTE}<blockquote>{OURS}</blockquote>"
    small = multipart("alternative", f"\nLarge\n\n{WROTE}\n> {OURS}", html)
    data = base64.encodebytes(bytes(25 * 2**20 * 3 // 4)).decode()
    file = f"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n{data}"
    yield "A short answer, plain and HTML", small
    yield "The same, nested 28 deep", nested(small, 28)
    yield "25 MB, with a file", multipart("mixed", small, file, boundary="m")
    yield "25 MB, nested 28 deep", nested(file, 28)
    yield "25 MB, in attached mails 28 deep", "Content-Type: message/rfc822\n\n" * 28 + file
    yield (
        "1.4 MB of HTML",
        "Content-Type: text/html\n\n" + "<p>a line of a long page</p>\n" * 49_000,
    )
    yield "25 MB of plain text", "\n" + "a line of a very long log file\n" * 820_000
    yield (
        "25 MB of HTML",
        "Content-Type: text/html\n\n" + "<p>a line of a long page</p>\n" * 870_000,
    )
    yield "Nested 2,000 deep, and refused", nested(small, 2000)


def main():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    for name, body in cases():
        mail, times = Mail((HEAD + body).replace("\n", "\r\n").encode(), 10**9), []
        while sum(times) < 0.3:
            began = time.process_time()
            event = READER.read(mail)
            times.append(time.process_time() - began)
        print(f"{name:36} {sorted(times)[len(times) // 2] * 1000:9.2f} ms  {type(event).__name__}")


if __name__ == "__main__":
    main()
