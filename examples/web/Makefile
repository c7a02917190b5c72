# `make` builds the page into $(OUT)/site. Build Weft first, in BUILD.
# Debian's packages: clang lld wasi-libc libclang-rt-dev-wasm32
BUILD = ../../build
OUT = $(BUILD)/examples/web
CFLAGS = -O3 -std=c99 -Wall -Wextra -pedantic

# The module goes into a script, since a page that is opened as a file may not fetch another.
$(OUT)/site/module.js: $(OUT)/module.wasm index.html page.js
	mkdir -p $(@D)
	cp index.html page.js $(@D)
	printf 'const moduleInBase64 = "%s";\n' "$$(base64 <$< | tr -d '\n')" >$@
	@echo "Open $(abspath $(@D))/index.html"

$(OUT)/module.wasm: module.c $(OUT)/network.c sizes.h
	clang --target=wasm32-wasi -msimd128 -mexec-model=reactor $(CFLAGS) -s -I$(OUT) \
	    $(filter %.c,$^) -lm -o $@

$(OUT)/network.c: $(BUILD)/examples/web_model
	mkdir -p $(OUT)
	$< $(OUT)
