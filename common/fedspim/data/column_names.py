"""Recognize the columns and variables of a table of powers that hold metadata, by their names."""

import re
from enum import Enum, auto

_ID_NAME = re.compile(r"ids?|(user|ue|device|channel|sample)s?( ?(id|name|index|number|no)s?)?|names?|imsi|rnti")
_METADATA_NAME = re.compile(
    r"|unnamed 0|index|row|([xyz]|time|timestamp|date|datetime|lat|lon|latitude|longitude|pos|positions?|rx pos)( \D*)?"
)
_ID_SUFFIX = r"(e?s)?( ?(id|name|label|index|idx|indices|number|num|no|nr)s?)?"
_TIME_SUFFIX = r"( (in )?([mμun]?s(ec)?|(milli)?seconds?|min|h|utc|local|iso|unix|index|idx))?"
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_BEAM_INDEX_NAME = re.compile(rf"(tx ?)?(beam|ssb|cri|ssbri){_ID_SUFFIX}")
_METADATA_WORD = re.compile(
    r"\b([xyz]|id|index|idx|time|timestamp|lat|lon|lng|long|latitude|longitude|alt|altitude|height|pos|position|loc"
    r"|location|coord|coordinate|gps|speed|velocity|heading|bearing|distance|best|top|optimal|max|min|mean|label|target"
    r"|class|cell|pci|frequency|noise|los|note|comment)s?\b"
)


class Role(Enum):
    """What a label says about its row. Labels of one kind take precedence in this order."""

    CLIENT = auto()
    SEQUENCE = auto()
    SEQUENCE_SYNONYM = auto()
    USER = auto()
    ID = auto()  # Of a row or of a user.
    DATE = auto()
    TIME = auto()
    FRAME = auto()
    SLOT = auto()


SEQUENCE_ROLES = (Role.SEQUENCE, Role.SEQUENCE_SYNONYM)
TIME_ROLES = (Role.DATE, Role.TIME, Role.FRAME, Role.SLOT)
_ROLE_NAMES = {
    Role.CLIENT: rf"client{_ID_SUFFIX}",
    Role.SEQUENCE: rf"(sequence|pass|trajectory|traj|episode){_ID_SUFFIX}",
    Role.SEQUENCE_SYNONYM: rf"(seq|track|run|route|trip|drive){_ID_SUFFIX}",
    Role.USER: rf"(user|ue|device|vehicle){_ID_SUFFIX}|imsi|rnti",
    Role.ID: r"ids?|names?",
    Role.DATE: r"dates?",
    Role.TIME: rf"((gps|utc|unix|epoch|elapsed) ?)?(time ?stamp|date ?time|time)s?{_TIME_SUFFIX}|ts?{_TIME_SUFFIX}",
    Role.FRAME: rf"(frame|sfn){_ID_SUFFIX}",
    Role.SLOT: rf"(time ?)?(slot|step){_ID_SUFFIX}",
}


def normalize_name(name: str) -> str:
    """Return the lower-case words of `name`, separated by spaces."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def is_id_name(name: str) -> bool:
    """Return whether `name` denotes an id, as `user`, `UE ID` and `imsi` do."""
    return bool(_ID_NAME.fullmatch(normalize_name(name)))


def is_metadata_name(name: str) -> bool:
    """Return whether `name` denotes an id, a row index, a time or a position."""
    return is_id_name(name) or bool(_METADATA_NAME.fullmatch(normalize_name(name)))


def find_role(name: str) -> Role | None:
    """Return the role of the labels called `name`, or None if they neither group nor order the rows."""
    words = _split_words(name)
    return next((role for role, pattern in _ROLE_NAMES.items() if re.fullmatch(pattern, words)), None)


def is_sweep_metadata_name(name: str) -> bool:
    """Return whether `name` denotes metadata. It matches more than `is_metadata_name`, for an unknown beam count."""
    return is_metadata_name(name) or bool(find_role(name) or _METADATA_WORD.search(_split_words(name)))


def is_beam_index_name(name: str) -> bool:
    """Return whether `name` denotes the index of a measured beam, as `beam` and `SSB index` do."""
    return bool(_BEAM_INDEX_NAME.fullmatch(_split_words(name)))


def _split_words(name: str) -> str:
    return normalize_name(_CAMEL_CASE_BOUNDARY.sub(" ", name))
