from tests.forms.bookings import BOOKED, book


async def test_chat_asks_for_each_field_and_again_for_a_wrong_one(run):
    async with run.gateway(book):
        said = await run("chat", stdin="book\nSam\n99\n31 Jan 2030\n1\n2\nbook\nSam\n/stop\n")

    name = "Your name (As on your card):"
    assert said.out.splitlines() == [
        *("Let us book.", name, "Guests:", "Day:", "Area (- skips it):"),
        *("  1. Inside", "  2. Terrace", "Please check:", "- Guests: It must be at most 8."),
        *("Guests:", "Sam 2 2030-01-31 Inside", "Let us book.", name, "Guests:", "Stopped."),
    ]


async def test_a_record_shows_its_fields_and_submit_shows_the_answer(run):
    async with run.gateway(book):
        asked = (await run("messages", "send", "test", "sam", "book")).out
        assert "area: Area [Inside / Terrace], optional" in asked
        question = asked.partition("on question ")[2].split()[0]
        values = ("name=Sam", "guests=2", "day=2030-01-31")
        assert BOOKED in (await run("messages", "submit", "test", "sam", question, *values)).out
