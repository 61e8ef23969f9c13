"""The paper's task: design beams from an estimate of the whole channel."""
