# Store a meter's total, and what was used since its last reading.
steps:
  - if: msg.kind = 'attributes'
    then: [save_attributes]
  - latest: {total: energy_kwh}
  # Nothing is computed for a first reading, a late one or a correction.
  - if: msg.ts > latest_ts.total AND typeof(latest.total) = 'number'
    then:
      # Meters report 0 for a moment when they restart. It is kept under another key, so that the next
      # reading is compared with the last true total.
      - if: energy_kwh = 0 AND latest.total > 0
        then:
          - rename: {energy_kwh: energy_kwh_glitch}
        else:
          # A fall of over a tenth is a reset, after which the meter has counted up from 0.
          - set:
              consumption_kwh: >-
                round(if(energy_kwh < 0.9 * latest.total, energy_kwh, energy_kwh - latest.total), 6)
  - save_telemetry
