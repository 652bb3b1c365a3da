defaults: [process, _self_]
placement: ray
address: null
cpus_per_worker: 0
start_seconds: 60
