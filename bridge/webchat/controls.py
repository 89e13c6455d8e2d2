"""Stop and Erase. Each sends the command that a visitor could type, and shows no bubble for it."""

from dataclasses import dataclass

from bridge.config.settings import Settings
from bridge.intake.admission import Accepted, Arrival
from bridge.intake.events import STOP_COMMAND, accept_one
from bridge.runtime.news import Announcer
from bridge.senders.screening import Screening
from bridge.store import Store, Tx
from bridge.threads.generations import Place, open_generations, open_records
from bridge.webchat.bubbles import CONTROL
from bridge.webchat.visitors import Visitor


@dataclass(eq=False, repr=False)
class Controls:
    settings: Settings
    store: Store
    announcer: Announcer
    intake: Screening

    async def stop(self, visitor: Visitor, turn: int) -> None:
        """Nothing happens unless that turn is still the one under way."""
        if accepted := await self.store.transact(self._stop, visitor, turn):
            await self.announcer.tell(accepted.news)

    async def erase(self, visitor: Visitor, page_id: str) -> str:
        """Gives the notice. A repeat under the same id leaves a later conversation alone."""
        notice = None
        # It counts under no cap, so it must store nothing for someone who has not written.
        if await self.store.query(lambda tx: open_generations(tx, visitor.threads(tx))):
            for text in ("/forget", "/forget confirm"):
                message = visitor.message(f"{page_id}\n{text}", text, **{CONTROL: "erase"})
                notice = (await self.intake.submit(visitor.route, message)).unstored_notice
        return notice or visitor.notices.forgotten

    def _stop(self, tx: Tx, visitor: Visitor, turn: int) -> Accepted | None:
        tx.lock(threads := visitor.threads(tx))
        if [each.id for each in open_records(tx, threads[-1])[:1]] != [turn]:
            return None
        message = visitor.message(f"stop\n{turn}", STOP_COMMAND, **{CONTROL: "stop"})
        place = Place(visitor.route, visitor.address, sender=visitor.address)
        return accept_one(tx, Arrival(place, message, self.settings.thread_queue_depth))
