"""The code that the server and the clients share: algorithms, compression and messages.

An update passes through these stages:

| Stage | Runs at | Code |
| --- | --- | --- |
| Mask | Server | `server.selection.MaskSelector` |
| Local update | Client | `Algorithm.local_update` |
| Compression | Both | `Compressor`, which reports the symbols of each payload |
| Link | Server | `Transport` carries a payload, `LinkRateModel` gives its airtime, and `TrafficMeter` adds up both |
| Validation | Server | `server.update_validation.UpdateValidator` |
| Aggregation | Server | `mean_update`, in `Algorithm.merge` |
| Server optimizer | Server | The step on that mean, in `Algorithm.merge` |

`ClientPipeline` runs a client's stages, and `BaseStation` the server's.
"""
