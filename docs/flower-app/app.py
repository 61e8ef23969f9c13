from fedspim.cli.flower_app import client_app, server_app

__all__ = ["client_app", "server_app"]
