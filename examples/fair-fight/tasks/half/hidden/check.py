from calc import half

assert (half(7), half(8)) == (3.5, 4)
