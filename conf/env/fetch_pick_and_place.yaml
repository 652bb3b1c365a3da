defaults: [fetch_reach, _self_]
id: FetchPickAndPlace-v4
hints:
  total_steps: 1_000_000
  eval_interval: 10_000
  replay_steps: 1_000_000
