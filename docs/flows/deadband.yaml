# Store a record only when its temperature has moved half a degree from the last one stored.
steps:
  - if: msg.kind = 'attributes'
    then: [save_attributes]
  - latest: {stored: temperature}
  # Records with no temperature to compare pass. So does a late one, which belongs in history.
  - filter: >-
      typeof(temperature) <> 'number' OR typeof(latest.stored) <> 'number'
      OR msg.ts < latest_ts.stored
      OR abs(temperature - latest.stored) >= 0.5
  - save_telemetry
