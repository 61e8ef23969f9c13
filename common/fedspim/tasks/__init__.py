"""Learning tasks. Each defines the data, models, metrics, baselines and central upload of one problem."""
