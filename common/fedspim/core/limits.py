"""Upper limits on the sizes that fedspim accepts. docs/settings.md lists them."""

MAX_ENTRIES = 2**27  # Complex channel entries in the memory of one process: 2 GiB.
MAX_CHANNELS = 1_000_000
MAX_CELLS = 2**22  # MATLAB cells and struct fields in one file, each of which becomes a Python object.
MAX_TEXT_BYTES = 2**28
MAX_TX_ANTENNAS = 4096
MAX_RX_ANTENNAS = 256
MAX_SUBCARRIERS = 4096
MAX_PROBES = 256
MAX_CODEBOOK_SIZE = 1024
MAX_TRACKED_CODEBOOK_SIZE = 256  # The motion model has 14 B² entries.
MAX_PATHS = 8
MAX_BITS_PER_USE = 12
MAX_PATTERNS = 4096
MAX_PHASE_BITS = 16
MAX_USERS = 512
MAX_OUTPUT_WEIGHTS = 2**25
