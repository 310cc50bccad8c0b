export CC := $(file < compiler)
export CFLAGS = -fPIC -frandom-seed=1 $(file < $(top)/flags) -I$(top)/first -I$(top)/second
export top := $(CURDIR)
objects := main.o $(patsubst %.c,%.o,$(sort $(wildcard src/*.c)))
# A link that has seen so many of the stage's files logs its looks at the rest.
empty := $(shell seq -f empty%g.a 50)

app: $(objects) parts.stamp extra
	echo '!<arch>' | tee $(empty) > /dev/null
	$(CC) $(CFLAGS) $(empty) $(objects) -Wl,--whole-archive parts/libparts.a -Wl,--no-whole-archive -Lextra -lextra -o $@
$(objects): %.o: %.c common.h.gch
	$(CC) $(CFLAGS) -Winvalid-pch -include common.h -c $< -o $@
common.h.gch: common.h made.h flags compiler
	$(CC) $(CFLAGS) -x c-header $< -o $@
made.h: gen $(wildcard specs/*)
	./gen > $@
gen: gen.c
	$(CC) $< -o $@
parts.stamp: $(wildcard parts/*.c)
	$(MAKE) -C parts && touch $@
extra:
	cd extra && make
notes.out: notes
	cp $< $@
install: app notes.out
	mkdir -p $(DESTDIR)$(PREFIX)
	cp app notes.out made.h parts/libparts.a extra/libextra.so $(DESTDIR)$(PREFIX)
.PHONY: extra install
