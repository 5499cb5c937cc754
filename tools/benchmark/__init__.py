"""tfppo's speed and memory, side by side with other PPO libraries.

`studies/` asks the questions and makes the tables. `probes/` takes the measurements, each in a
fresh process that `bench.py` starts, so no library is warmed up or slowed down by another.
"""
