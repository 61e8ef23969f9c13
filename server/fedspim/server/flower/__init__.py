"""The base station on Flower: the transport, the client registry and the gRPC stream."""
