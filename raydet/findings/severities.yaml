# From mild to worst. A part has the worst severity whose figure it reaches, in Celsius, rounded to a tenth:
#   similar: its excess over similar parts;  air: its excess over the air;  t_max: its highest temperature.
# These figures follow NETA's criteria for electrical equipment.
- {name: investigate, similar: 1, air: 1}
- {name: repair as time permits, similar: 4, air: 11}
- {name: monitor until repaired, air: 21}
- {name: repair at once, similar: 15.1, air: 40.1}
