"""Attribute values as devices really write them. What is missing or invalid reads as empty."""

import math
import re
from datetime import date

from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue

UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
AGE_UNITS_IN_A_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1, "": 1}
SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "W": "F", "O": "O", "OTHER": "O"}


def value(dataset: Dataset, keyword: str) -> object:
    try:
        return dataset.get(keyword)
    except Exception:  # pydicom converts on first use, and a damaged value can raise nearly anything.
        return None


def exact_text(dataset: Dataset, keyword: str) -> str:
    """The value as it was sent, less its padding, with backslashes between several."""
    found = value(dataset, keyword)
    if found is None or isinstance(found, Sequence):
        return ""
    if isinstance(found, bytes):
        return found.decode("latin-1").rstrip("\0 ")
    parts = found if isinstance(found, MultiValue | list) else [found]
    return "\\".join(str(part) for part in parts if part is not None).rstrip("\0 ")


def text(dataset: Dataset, keyword: str, limit: int = 255) -> str:
    return UNPRINTABLE.sub(" ", exact_text(dataset, keyword)[:limit]).strip()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    try:
        # Some consoles write decimals in their own locale.
        found = [float(part.replace(",", ".")) for part in text(dataset, keyword, 65536).split("\\")]
    except ValueError:
        return []
    return found if all(math.isfinite(each) for each in found) else []


def number(dataset: Dataset, keyword: str, default: float) -> float:
    return next(iter(numbers(dataset, keyword)), default)


def integer(dataset: Dataset, keyword: str, default: int = 0) -> int:
    found = number(dataset, keyword, default)
    return int(found) if abs(found) < 2**31 else default


def first_item(dataset: Dataset, keyword: str) -> Dataset:
    found = value(dataset, keyword)
    return found[0] if isinstance(found, Sequence) and found else Dataset()


def clean_date(written: str) -> str:
    """YYYYMMDD, from that or from the same with separators."""
    match = re.fullmatch(r"([12]\d{3})[-./]?(\d\d)[-./]?(\d\d)", written, re.ASCII)
    try:
        return date(*map(int, match.groups())).strftime("%Y%m%d") if match else ""
    except ValueError:
        return ""


def clean_time(written: str) -> str:
    compact = written.replace(":", "")
    match = re.fullmatch(r"(([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?)", compact, re.ASCII)
    return compact if match else ""


def clean_sex(written: str) -> str:
    return SEXES.get(written.upper(), "")


def age_in_years(stated: str, birth_date: str, on_date: str) -> float | None:
    """The younger of the stated and the computed age, so that a doubtful child is not scored.

    Zero is also what anonymisers write, so it counts only where nothing says otherwise.
    """
    ages = []
    if match := re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", stated.upper(), re.ASCII):
        ages.append(int(match[1]) / AGE_UNITS_IN_A_YEAR[match[2]])
    if birth_date > "19010101":  # Earlier dates are placeholders.
        born = date.fromisoformat(birth_date)
        then = date.fromisoformat(on_date) if on_date else date.today()
        # Counted by the calendar, so that an eighteenth birthday gives exactly 18.
        ages.append(then.year - born.year + (then.month - born.month + (then.day - born.day) / 31) / 12)
    possible = [age for age in ages if 0 <= age <= 130]
    return min([age for age in possible if age > 0] or possible, default=None)
