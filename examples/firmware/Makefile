# `make` builds the firmware, and `make run` runs it in QEMU. Build Weft first, in BUILD.
# Debian's packages: gcc-arm-none-eabi picolibc-arm-none-eabi qemu-system-arm
BUILD = ../../build
OUT = $(BUILD)/examples/firmware

PROCESSOR = -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard
# Semihosting sends printf() to the debugger, which here is QEMU.
LIBC = --specs=picolibc.specs --oslib=semihost --crt0=hosted -DPICOLIBC_INTEGER_PRINTF_SCANF
MEMORY = -Wl,--defsym=__flash=0,--defsym=__flash_size=64K,--defsym=__stack_size=5K \
         -Wl,--defsym=__ram=0x20000000,--defsym=__ram_size=32K -Tpicolibc.ld
CFLAGS = -Os -std=c99 -Wall -Wextra -pedantic

$(OUT)/firmware.elf: firmware.c sensor.c $(OUT)/gestures.c sensor.h
	arm-none-eabi-gcc $(PROCESSOR) $(LIBC) $(MEMORY) $(CFLAGS) -I$(OUT) $(filter %.c,$^) -lm -o $@
	arm-none-eabi-size $@

$(OUT)/gestures.c: $(BUILD)/examples/firmware_model
	mkdir -p $(OUT)
	$< $(OUT)

.PHONY: run
run: $(OUT)/firmware.elf
	qemu-system-arm -M mps2-an386 -nic none -display none -monitor none -serial none \
	    -semihosting-config enable=on,target=native -kernel $<
