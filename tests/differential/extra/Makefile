libextra.so: $(patsubst %.c,%.o,$(sort $(wildcard *.c)))
	$(CC) $(CFLAGS) -shared $^ -o $@
