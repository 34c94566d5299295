read_length: 20
sites: {}
