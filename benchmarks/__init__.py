"""Speed, memory and statistical quality. Each figure is measured in one run, beside what it is compared with."""
