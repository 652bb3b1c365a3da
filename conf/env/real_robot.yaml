# A robot of your own, named with env.id. It is evaluated only if you give runner.eval_episodes.
defaults: [gym, _self_]
num_envs: 1
simulator: false
eval_in_place: true
hints:
  eval_episodes: 0
  free_running: true
