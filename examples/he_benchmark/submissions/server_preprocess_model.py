from stage import converted

converted()  # weights stay plain matrices, so there is nothing more to prepare
