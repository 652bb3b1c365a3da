backend: wandb
mode: offline
project: embodied-sac
entity: null
group: null
name: null
tags: []
