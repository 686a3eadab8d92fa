"""Work out the strftime format of a written time from its looks."""

import re
from datetime import datetime
from functools import lru_cache

SPREADSHEET = "excel"
"""The --time-format for days since 1900."""
ORDERS = ("day first", "month first", "year first")
CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*(Z|[-+]\d\d:?\d\d)?", re.IGNORECASE)

# Each pattern is for both Python and Polars.
RESPELLINGS = {"[\u202f\u00a0]": " ", r"([ T][0-9]{1,2}:[0-9]{2}:[0-9]{2})[,:]([0-9])": r"\1.\2"}
"""Spellings of a time for which strftime has no code."""
DRESSINGS = {
    r"^[\['](.*)[\]']$": r"\1",
    r'^\{ ?"\$date": ?"(.*)" ?\}$': r"\1",  # MongoDB
    # JavaScript, Java and Go name the zone after its offset.
    r"(:[0-9.]+ ?(?:GMT)?(?:Z|[-+][0-9]{2}:?[0-9]{2}))(?: \(.*\)|\[.*\]| [A-Z]{3,5})$": r"\1",
    r"([0-9] ?[aApP])\. ?[mM]\.?": r"\1m",
    r"^([0-9]{4})[年년] ?([0-9]+)[月월] ?([0-9]+)[日일]": r"\1-\2-\3",
    # C's ctime and the date command put the year last.
    r"^([A-Z][a-z]{2} [A-Z][a-z]{2}) +([0-9]+) ([0-9:.]{8,}(?: UTC| GMT)?) ([0-9]{4})$": r"\1 \2 \4 \3",
}
"""What programs put in or around a time. A --time-format accounts for these itself."""

_DRESSED = re.compile("|".join(RESPELLINGS | DRESSINGS))
_SHORTEST, _LONGEST = len("1.2.24"), 200
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = re.compile(
    rf"""(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?:(?P<a>\d{{4}}|\d\d?|{_MONTH})(?P<ab>[-/.\ ]|\.\ )(?P<b>\d\d?|{_MONTH})(?P<bc>[-/.\ ]|[.,]\ )
       (?P<c>\d{{4}}|\d\d?)|(?P<compact>\d{{8}})(?=[T_\ ]))
    (?:(?P<gap>[T_:-]|[.,]?\ +|\ -\ |\ at\ )(?P<hour>\d\d?)(?P<colon>[:.-]?)\d\d(?P<second>(?P=colon)\d\d)?
       (?P<fraction>\.\d+)?(?P<half>\ ?[ap]m)?(?P<zone>\ ?(?:Z|UTC|GMT)?)(?P<offset>[-+]\d\d(?::?\d\d)?)?
       (?P<after>\ UTC)?)?""",
    re.VERBOSE | re.IGNORECASE,
)


@lru_cache(4096)
def formats_of(text: str) -> tuple[str | None, ...] | None:
    """The format that reads this time in each of `ORDERS`, or None if it is not a time."""
    if not (found := _TIME.fullmatch(text)):
        return None
    part = found.groupdict("")
    weekday = re.sub("[A-Za-z]+", "%A", part["weekday"])
    clock = ""
    if part["gap"]:
        fields = ["%I" if part["half"] else "%H", "%M", *["%S%.f"] * bool(part["second"])]
        half = re.sub("[A-Za-z]+", "%p", part["half"])
        zone = part["zone"] + "%#z" if part["offset"] else re.sub("[Zz]", "%#z", part["zone"])
        clock = part["gap"] + part["colon"].join(fields) + half + zone + part["after"]
    return tuple(date and weekday + date + clock for date in _date_formats(part))


def _date_formats(part: dict[str, str]) -> list[str | None]:
    if part["compact"]:
        return ["%Y%m%d"] * len(ORDERS)
    year = "%Y" if len(part["c"]) == 4 else "%y"
    orders: list[tuple[str, str, str] | None]
    if part["a"].isalpha():
        orders = [("%B", "%d", year)] * len(ORDERS)
    elif len(part["a"]) == 4:
        orders = [("%Y", "%B" if part["b"].isalpha() else "%m", "%d")] * len(ORDERS)
    elif part["b"].isalpha():
        orders = [("%d", "%B", year)] * len(ORDERS)
    else:
        may_lead = len(part["a"]) == len(part["c"]) == 2 and part["ab"] in "-/"
        orders = [("%d", "%m", year), ("%m", "%d", year), ("%y", "%m", "%d") if may_lead else None]
    return [order and order[0] + part["ab"] + order[1] + part["bc"] + order[2] for order in orders]


def is_written_time(text: str, time_format: str | None) -> bool:
    if time_format == SPREADSHEET:
        return bool(re.fullmatch(r"[2-7]\d{4}([.,]\d+)?", text))
    if time_format:
        try:
            return bool(datetime.strptime(text, time_format))  # noqa: DTZ007
        except (ValueError, re.error):
            pass
    text = " ".join(text.split())
    if not _SHORTEST <= len(text) <= _LONGEST:
        return False
    if _DRESSED.search(text):
        for pattern, plain in (RESPELLINGS | DRESSINGS).items():
            text = re.sub(pattern, plain, text)
    found = _TIME.fullmatch(text)
    # `1.2.3` is a version.
    return bool(found and (found["gap"] or len(found["a"]) == 4 or len(found["c"]) > 1))


def is_epoch(text: str) -> bool:
    """Whether this could be a recent time in seconds or finer units, or `YYYYMMDDhhmm`."""
    return bool(re.fullmatch(r"1\d{9}(\d{3}){0,3}([.,]\d+)?|20\d\d[01]\d[0-3]\d(\d{4}|\d{6})", text))
