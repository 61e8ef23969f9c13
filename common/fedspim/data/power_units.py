"""The units of received powers, and how a column or variable name states one."""

import re
from enum import StrEnum


class PowerUnit(StrEnum):
    linear = "linear"
    db = "db"
    dbm = "dbm"


# A unit is a separate word, or directly follows a quantity, as in `snrdB`. After a number, as in `powers_20dB`, it
# belongs to that number.
_UNIT_IN_NAME = re.compile(
    r"(?:^|[^a-z\d _]|(?<![\d _])[ _]+|snr|sinr|rsrp|rssi|powers?|pwr|gains?|level)"
    r"(?P<unit>dbm|db|linear|lin)(?![a-z])",
    re.IGNORECASE,
)


def parse_unit(name: str) -> PowerUnit | None:
    """Return the unit that `name` states, as in `rsrp_dbm`, `SNR (dB)` or `powerLinear`, if it states exactly one."""
    units = {match["unit"].lower() for match in _UNIT_IN_NAME.finditer(name)}
    if len(units) != 1:
        return None
    unit = units.pop()
    return PowerUnit.linear if unit == "lin" else PowerUnit(unit)
