"""What the keys of a job file may hold, as types that check a value. The validation context is the file's folder."""

import os
import re
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from silvics.ensembles import metrics
from silvics.ensembles.encoding.expressions import columns_of
from silvics.ensembles.errors import InputError, suggestion
from silvics.ensembles.tuning.search import Search, search_for
from silvics.flows.dates import ANY_DATE, dated, in_seconds, span
from silvics.flows.secrecy import without_login
from silvics.reports.files import PAGES, format_of
from silvics.store.names import Reference, check_name


def _from(folder: str, path: str) -> str:
    """A URL as it is, and a path from this folder."""
    if not path.strip():
        raise InputError("It is empty. Give a path or a URL.")
    return path if "://" in without_login(path) else os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


def _resolved(path: str, info: ValidationInfo) -> str:
    return _from(str(info.context), path)


def _template(path: str, info: ValidationInfo) -> str:
    template = _from(re.sub("[{}]", r"\g<0>\g<0>", str(info.context)), path)
    dated(template, ANY_DATE)
    return template


def _page(path: str) -> str:
    format_of(path, PAGES)
    return path


def _condition(text: str) -> str:
    columns_of(dated(text, ANY_DATE))
    return text


def _metric(name: str) -> str:
    if name not in metrics.NAMES:
        raise InputError(f"There is no metric {name!r}.{suggestion(name, metrics.NAMES) or ' Use one such as auc.'}")
    return name


def _length(value: Any) -> Any:
    if isinstance(value, str):
        span(value)
    elif isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
        raise InputError("It is neither a span such as '14d' nor a number of zero or more. Give one of those.")
    return value


def _reference(text: str) -> str:
    Reference.parse(text)
    return text


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        near = suggestion(name, available_timezones()) or " Use a name such as 'Europe/Paris'."
        raise InputError(f"There is no time zone {name!r}.{near}") from None
    return name


def _cron(text: str) -> str:
    from prefect.schedules import Cron

    try:
        Cron(text)
    except ValueError:
        raise InputError(f"{text!r} is not a cron expression. For 02:00 each night, write '0 2 * * *'.") from None
    return text


def search_of(given: Any) -> Search:
    """A search's options, whose `timeout` may be a span such as '10min'."""
    if not isinstance(given, dict):
        raise InputError("It is no table. Write a section such as [models.NAME.tune], with trials = 50.")
    timeout = given.get("timeout")
    return search_for(given | {"timeout": None if timeout is None else in_seconds(timeout)})


def _method(value: Any) -> Any:
    return ("shap" if value else None) if isinstance(value, bool) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Template = Annotated[str, AfterValidator(_template)]
Filter = Annotated[list[Annotated[str, AfterValidator(_condition)]], BeforeValidator(_listed)]
Length = Annotated[str | float, BeforeValidator(_length)]
Metric = Annotated[str, AfterValidator(_metric)]
Stored = Annotated[str, AfterValidator(_reference)]
Amount = Annotated[float, Field(ge=0)]
Tune = Annotated[Search, BeforeValidator(search_of)]
Members = Annotated[list[Stored], BeforeValidator(_listed)]
Address = Annotated[str, AfterValidator(without_login)]
Place = Annotated[str, AfterValidator(_resolved)]
Alias = Annotated[str, AfterValidator(lambda alias: check_name(alias, "an alias"))]
Explain = Annotated[Literal["shap", "path"] | None, BeforeValidator(_method)]
Page = Annotated[Template, AfterValidator(_page)]
Cron = Annotated[str, AfterValidator(_cron)]
Timezone = Annotated[str, AfterValidator(_timezone)]
