"""`lfmmi serve`: Vosk's websocket protocol, and a page of live captions."""
