# Any task of envpool, named with env.id.
defaults: [gym, _self_]
batched: envpool
num_envs: 8
