"""A question's form in a terminal: showing its fields, and collecting a line for each."""

import click

from bridge.cli.terminal import Json, line


def whole_form(question: Json | None) -> Json | None:
    form = question and question.get("form")
    return form if form and not form["by_field"] else None


def described(field: Json) -> str:
    kind = " / ".join(field["labels"]) or field["kind"]
    return f"{field['name']}: {field['title']} [{kind}]{'' if field['required'] else ', optional'}"


def read_values(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> Json:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("each is written as NAME=VALUE")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs)}


class Collecting:
    """Asks for the fields that are wrong, or else for all. The gateway checks them together."""

    def __init__(self, form: Json) -> None:
        wrong = [each for each in form["fields"] if each["name"] in form["errors"]]
        self._left, self._kept = wrong or list(form["fields"]), {} if wrong else form["values"]
        self.values: dict[str, object] = {}

    @property
    def done(self) -> bool:
        return not self._left

    def ask(self) -> None:
        field = self._left[0]
        remarks = [field["description"], field["kind"] == "boolean" and "yes or no"]
        remarks.append(field["kind"] == "choices" and "several, with commas between")
        if (kept := self._kept.get(field["name"])) is not None:
            remarks.append(f"= keeps {kept}")
        remarks.append(not field["required"] and "- skips it")
        said = "; ".join(filter(None, remarks))
        click.echo(line(f"{field['title']} ({said}):" if said else f"{field['title']}:"))
        for number, label in enumerate(field["labels"], 1):
            click.echo(f"  {number}. {line(label)}")

    def take(self, text: str) -> None:
        field = self._left.pop(0)
        name, labels = field["name"], field["labels"]
        if text == "-":
            self.values[name] = None
        elif labels and text != "=":
            # Labels come first: when the choices are "2" and "5", "2" does not mean the second.
            names = [*map(str, range(1, len(labels) + 1)), *labels]
            known = dict(zip(names, field["choices"] * 2, strict=True))
            typed = [text] if text in known else text.split(",")
            self.values[name] = [known.get(each.strip(), each) for each in typed]
        elif text != "=":
            self.values[name] = text
