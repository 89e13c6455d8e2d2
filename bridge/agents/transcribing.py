"""Voice notes, through a server that speaks OpenAI's `audio/transcriptions`."""

import mimetypes
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import AnyHttpUrl, BaseModel, ConfigDict, Field, SecretStr, ValidationError

from bridge.values.errors import AgentError
from bridge.values.messages import File

if TYPE_CHECKING:
    from bridge.channels.network import Network

_PATIENCE_S = 120
# Such servers tell a format by the file's ending, and know none of `.oga`, `.opus` and `.weba`.
_ENDINGS = {"audio/ogg": ".ogg", "audio/opus": ".ogg", "audio/webm": ".webm", "audio/mp4": ".m4a"}


class SpeechServer(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, hide_input_in_errors=True
    )

    base_url: AnyHttpUrl
    model: str = Field(min_length=1)
    api_key: SecretStr | None = None
    language: str | None = None
    prompt: str | None = None


class _Transcript(BaseModel):
    text: str


@dataclass(frozen=True, slots=True)
class Transcriber:
    server: SpeechServer
    network: "Network"

    async def transcribe(self, file: File) -> str:
        """Raises Retry for a failure that may pass, and AgentError for any other."""
        import aiohttp

        from bridge.agents.streams import refusal, unanswered
        from bridge.channels.base import ChannelError
        from bridge.channels.network import read_capped

        server, media_type = self.server, file.media_type.partition(";")[0].strip().lower()
        form = aiohttp.FormData(
            server.model_dump(include={"model", "language", "prompt"}, exclude_none=True)
        )
        # Not under its own name, which is the participant's to choose.
        ending = _ENDINGS.get(media_type) or mimetypes.guess_extension(media_type) or ".ogg"
        form.add_field(
            "file",
            file.data,
            filename=f"voice{ending}",
            content_type=mimetypes.types_map.get(ending),
        )
        key = server.api_key and server.api_key.get_secret_value().strip()
        try:
            async with self.network.stream(
                "POST",
                f"{str(server.base_url).rstrip('/')}/audio/transcriptions",
                data=form,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=aiohttp.ClientTimeout(total=_PATIENCE_S, connect=5),
            ) as got:
                if got.status // 100 != 2:
                    raise (await refusal(got, "the speech server")).ending()
                body = await read_capped(got)
        except ChannelError as error:
            raise unanswered(error, "the call to the speech server").ending() from None
        try:
            return _Transcript.model_validate_json(body).text.strip()
        except ValidationError:
            raise AgentError("the speech server's answer is not JSON with a text") from None
