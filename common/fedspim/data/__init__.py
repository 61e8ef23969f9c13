"""Client datasets: read channels and power tables from files, and split channels among the clients."""
