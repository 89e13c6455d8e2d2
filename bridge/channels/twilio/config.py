"""A Twilio route's settings."""

import re
from typing import Annotated, Literal, Self

from pydantic import AnyHttpUrl, Field, SecretStr, field_validator, model_validator

from bridge.channels import phones, whatsapp_rules
from bridge.channels.base import ChannelConfig, credential

WHATSAPP = "whatsapp:"
SHORT_CODE = re.compile(r"[0-9]{3,6}")

_SECRET = credential(".+", "not be empty, and must be one line")
CONTENT_SID = r"^HX[0-9a-fA-F]{32}$"
ContentSid = Annotated[str, Field(pattern=CONTENT_SID)]


class Template(whatsapp_rules.Template):
    content_sid: ContentSid
    variable: str = "1"


class Settings(ChannelConfig):
    kind: Literal["twilio"] = "twilio"
    account_sid: str = Field(pattern=r"^AC[0-9a-zA-Z]+$")
    token: Annotated[SecretStr, _SECRET]
    number: str
    """E.164 or a short code for SMS, or `whatsapp:` and E.164."""
    messaging_service_sid: str | None = Field(default=None, pattern=r"^MG[0-9a-fA-F]{32}$")
    signing_key: Annotated[SecretStr | None, _SECRET] = None
    old_token: Annotated[SecretStr | None, _SECRET] = None
    old_signing_key: Annotated[SecretStr | None, _SECRET] = None
    webhook_url: AnyHttpUrl | None = None
    region: phones.Region | None = None
    template: Template | None = None
    templates: dict[str, dict[str, ContentSid]] = Field(default_factory=dict)
    """By name and language, for sends and events to name."""
    button_templates: dict[Annotated[int, Field(ge=1, le=3)], ContentSid] = Field(
        default_factory=dict
    )
    filter_keywords: bool = True
    number_parts: bool = False
    messages_per_second: float | None = Field(default=None, gt=0)
    api_url: AnyHttpUrl = AnyHttpUrl("https://api.twilio.com")
    messaging_url: AnyHttpUrl = AnyHttpUrl("https://messaging.twilio.com")
    content_url: AnyHttpUrl = AnyHttpUrl("https://content.twilio.com")
    media_origins: tuple[AnyHttpUrl, ...] = ()

    @property
    def on_whatsapp(self) -> bool:
        return self.number.startswith(WHATSAPP)

    @field_validator("number")
    @classmethod
    def _is_a_number(cls, typed: str) -> str:
        if typed.lower().startswith(WHATSAPP):
            return WHATSAPP + phones.configured(typed[len(WHATSAPP) :])
        return typed if SHORT_CODE.fullmatch(typed) else phones.configured(typed)

    @model_validator(mode="after")
    def _templates_are_for_whatsapp(self) -> Self:
        if (self.template or self.templates or self.button_templates) and not self.on_whatsapp:
            raise ValueError(f"templates are for WhatsApp, whose number starts with {WHATSAPP}")
        return self
