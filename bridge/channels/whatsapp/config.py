"""A WhatsApp route's settings."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bridge.channels import phones, whatsapp_rules
from bridge.channels.meta.config import AppSettings, numeric_id

TEMPLATE_NAME = r"^[a-z0-9_]{1,512}$"
LANGUAGE = r"^[a-z]{2,3}(_[A-Z]{2,3})?$"

_Id = Annotated[str, numeric_id("on Meta's API Setup page, not a phone number")]


class Template(whatsapp_rules.Template):
    name: str = Field(pattern=TEMPLATE_NAME)
    language: str = Field(pattern=LANGUAGE)
    parameter: str | None = None
    """The variable's name, if the template has {{a_name}} and not {{1}}."""


class Settings(AppSettings):
    kind: Literal["whatsapp"] = "whatsapp"
    phone_number_id: _Id
    business_account_id: _Id | None = None
    number: Annotated[str, AfterValidator(phones.configured)] | None = None
    region: phones.Region | None = None
    template: Template | None = None
    list_button: str = Field(default="Choose", min_length=1, max_length=20)
    number_parts: bool = False
    messages_per_second: float = Field(default=whatsapp_rules.MESSAGES_PER_SECOND, gt=0)
