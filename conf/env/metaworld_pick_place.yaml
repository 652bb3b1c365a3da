defaults: [metaworld_reach, _self_]
id: MetaWorld/PickPlace-v3
hints:
  total_steps: 1_000_000
  eval_interval: 25_000
