"""The limit on a process's open file descriptors."""

import resource

from fedspim.core.errors import FedspimError

# A base station opens about 15 at any user count: the standard streams, gRPC's descriptors and the run's files.
_BASE_DESCRIPTORS = 32
# Reconnecting clients briefly use extra sockets, so the soft limit exceeds the requirement where possible.
_HEADROOM_FACTOR = 4


def reserve_descriptors(user_count: int, descriptors_per_user: int) -> None:
    """Raise the soft limit to fit `user_count` users. Raises if the hard limit is too low for them."""
    required = _BASE_DESCRIPTORS + user_count * descriptors_per_user
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    new_limit = _HEADROOM_FACTOR * required
    if hard_limit != resource.RLIM_INFINITY:
        new_limit = min(new_limit, hard_limit)
    if new_limit < required:
        raise FedspimError(
            f"{user_count} users need {required} file descriptors, and the hard limit (ulimit -Hn) is {hard_limit}: "
            "raise that limit, or lower --users"
        )
    if soft_limit != resource.RLIM_INFINITY and soft_limit < new_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
