"""A Messenger or Instagram route's settings."""

from typing import Annotated, Literal

from pydantic import AnyHttpUrl, Field

from bridge.channels.meta.config import VERSION, AppSettings, numeric_id


class Settings(AppSettings):
    account_id: Annotated[str, numeric_id("of the Page or the Instagram account, not its name")]
    human_agent: bool = False
    # The Send API takes 300, but past 40 Meta stops the Page's inbox, and its sends with it.
    messages_per_second: float = Field(default=40, gt=0)


class MessengerSettings(Settings):
    kind: Literal["messenger"] = "messenger"


class InstagramSettings(Settings):
    kind: Literal["instagram"] = "instagram"
    api_url: AnyHttpUrl = AnyHttpUrl(f"https://graph.instagram.com/{VERSION}")
    messages_per_second: float = Field(default=100, gt=0)
