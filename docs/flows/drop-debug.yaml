# Leave out the keys that firmware sends for its own developers.
steps:
  - drop: ["debug_*", "*_raw", heap_free]
  - if: msg.kind = 'telemetry'
    then: [save_telemetry]
    else: [save_attributes]
