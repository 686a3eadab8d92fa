# Store degrees Celsius and bars in place of degrees Fahrenheit and psi.
steps:
  - if: msg.kind = 'attributes'
    then: [save_attributes]
  # coalesce keeps the value of a device that sends the metric key itself.
  - set:
      temperature_c: coalesce(round((temperature_f - 32) * 5 / 9, 2), temperature_c)
      pressure_bar: coalesce(round(pressure_psi * 0.0689476, 3), pressure_bar)
  - drop: [temperature_f, pressure_psi]
  - save_telemetry
