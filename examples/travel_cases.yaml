# ferrule eval -t examples/travel.py examples/travel_cases.yaml

- prompt: Is it raining in London?
  calls:
    - get_current_weather:
        location: {matches: "London(, .+)?"}

- prompt: How warm is it in Tokyo, in Fahrenheit?
  calls:
    - get_current_weather:
        location: {one_of: [Tokyo, "Tokyo, Japan"]}
        unit: fahrenheit

- prompt: Do I need a coat in Chicago today?
  calls:
    - get_current_weather:
        location: {matches: "Chicago(, .+)?"}
        unit: fahrenheit

- prompt: Is flight BA49 on time?
  calls:
    - get_flight_status: {flight_number: BA49}

- prompt: Where does ua 456 land?
  note: The tool takes no space in a flight number.
  calls:
    - get_flight_status:
        flight_number: {matches: "(?i)UA456"}

- prompt: Which is warmer right now, Paris or London? Use Celsius.
  calls:
    - get_current_weather: {location: {matches: "Paris(, .+)?"}, unit: celsius}
    - get_current_weather: {location: {matches: "London(, .+)?"}, unit: celsius}

- prompt: Is it going to rain in Austin, and is flight AA123 on time?
  calls:
    - get_flight_status: {flight_number: AA123}
    - get_current_weather:
        location: {matches: "Austin(, .+)?"}
        unit: {anything: true}

- prompt: Why does it rain more in the mountains?
  calls: []

- prompt: What is 20 degrees Celsius in Fahrenheit?
  calls: []

- prompt: Book me a flight to Denver.
  note: No tool books anything.
  calls: []
