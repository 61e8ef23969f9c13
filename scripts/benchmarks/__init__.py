"""Speed and quality benchmarks, printed as Markdown tables. The pages under docs/ give the commands and figures."""
