# Store {"ENERGY": {"Power": 41.7}} as the number ENERGY.Power, which can roll up.
steps:
  - flatten
  - if: msg.kind = 'telemetry'
    then: [save_telemetry]
    else: [save_attributes]
