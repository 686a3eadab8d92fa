# Store a meter's total, and what was used since its last reading.
steps:
  - if: msg.kind = 'attributes'
    then: [save_attributes]
  - latest: {total: energy_kwh}
  # Nothing is computed for a first reading, a late one, a correction, or a meter that was reset.
  - if: msg.ts > latest_ts.total AND energy_kwh >= latest.total
    then:
      - set:
          consumption_kwh: round(energy_kwh - latest.total, 6)
  - save_telemetry
