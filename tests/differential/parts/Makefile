libparts.a: $(patsubst %.c,%.o,$(sort $(wildcard *.c)))
	ar rcs $@ $^
