"""Studies that need every site's rows in one place. Nothing on the network path imports them."""
