"""Work that needs every site's rows in one place: `simulate` and `evaluate`. Nothing on the network path imports it."""
