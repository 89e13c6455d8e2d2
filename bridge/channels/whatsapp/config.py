"""A WhatsApp route's settings."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, AnyHttpUrl, Field, SecretStr, field_validator

from bridge.channels import phones, whatsapp_rules
from bridge.channels.base import ChannelConfig, credential

TEMPLATE_NAME = r"^[a-z0-9_]{1,512}$"
LANGUAGE = r"^[a-z]{2,3}(_[A-Z]{2,3})?$"

_Secret = Annotated[SecretStr, credential(".+", "be one line, and not empty")]


class Template(whatsapp_rules.Template):
    name: str = Field(pattern=TEMPLATE_NAME)
    language: str = Field(pattern=LANGUAGE)
    parameter: str | None = None
    """The variable's name, if the template has {{a_name}} and not {{1}}."""


class Settings(ChannelConfig):
    kind: Literal["whatsapp"] = "whatsapp"
    phone_number_id: str
    token: _Secret
    app_secret: _Secret
    verify_token: _Secret
    business_account_id: str | None = None
    number: Annotated[str, AfterValidator(phones.configured)] | None = None
    region: phones.Region | None = None
    template: Template | None = None
    list_button: str = Field(default="Choose", min_length=1, max_length=20)
    number_parts: bool = False
    messages_per_second: float = Field(default=whatsapp_rules.MESSAGES_PER_SECOND, gt=0)
    api_url: AnyHttpUrl = AnyHttpUrl("https://graph.facebook.com/v26.0")
    media_origins: tuple[AnyHttpUrl, ...] = ()

    @field_validator("phone_number_id", "business_account_id")
    @classmethod
    def _is_an_id(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[0-9]{1,32}", value):
            raise ValueError("must be the numeric id on Meta's API Setup page, not a phone number")
        return value
