"""A client process with an injected fault: `python rogue_client.py HOST:PORT FAULT [CREDENTIAL]`."""

import os
import sys
import time
from pathlib import Path

from fedspim.core.process import prepare_process

prepare_process()

import numpy as np

from fedspim.client import flower_client
from fedspim.client.connection import ServerTimeout, run_client
from fedspim.client.flower_client import ClientConfig, UserClient
from fedspim.client.user import User
from fedspim.core.errors import FedspimError
from fedspim.federation.address import Address
from fedspim.federation.codec import Codec
from fedspim.storage.credentials import read_credentials

CODEC = Codec(32)
address, fault, *credential_paths = sys.argv[1:]


class FaultyUser(User):
    has_timed_out = False

    def compute_reply(self, round_number, download):
        reply = super().compute_reply(round_number, download)
        if fault != "corrupt replies":
            return reply
        values = CODEC.decode(reply.payload)
        corruptions_by_round = {
            1: {"payload": reply.payload[:-4]},
            2: {"round": 1},
            3: {"payload": CODEC.encode(np.append(values[1:], np.nan))},
            4: {"loss": np.inf},
            5: {"payload": CODEC.encode(values * 1e4)},
            6: {"samples": 10**12},
            7: {"payload": reply.payload * 1000},
        }
        return reply._replace(**corruptions_by_round[round_number])

    def validate(self, model):
        if fault == "exit in validation":
            os._exit(1)
        if fault == "timeout in validation" and not self.has_timed_out:
            self.has_timed_out = True
            raise ServerTimeout
        return super().validate(model)


def log_and_handle_request(client, request, handle_request=UserClient._handle_request):
    print("request", dict(request), flush=True)
    if fault == "unresponsive":
        time.sleep(1000)
    return handle_request(client, request)


flower_client.User = FaultyUser
UserClient._handle_request = log_and_handle_request
if fault == "version":
    flower_client.PROTOCOL_VERSION += 1
try:
    credentials = read_credentials(Path(credential_paths[0])) if credential_paths else []
    run_client(Address.parse(address), credentials, 0 if fault == "corrupt replies" else 100, ClientConfig())
except FedspimError as error:
    sys.exit(str(error))
