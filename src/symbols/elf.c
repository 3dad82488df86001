#include "symbols/elf.h"

#include <elf.h>
#include <string.h>

static ms_cursor part_of(ms_cursor file, uint64_t offset, uint64_t count)
{
    ms_take_span(&file, offset);
    return ms_take_span(&file, file.failed ? 0 : count);
}

static bool take(ms_cursor *cursor, void *out, size_t count)
{
    ms_cursor span = ms_take_span(cursor, count);
    if (!cursor->failed)
        memcpy(out, span.at, count);
    return !cursor->failed;
}

static bool read_functions(ms_elf *elf, ms_cursor symbols, ms_cursor names)
{
    if (names.at == names.end || names.end[-1]) /* so that every name is terminated */
        return true;
    for (Elf64_Sym symbol; take(&symbols, &symbol, sizeof symbol);)
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
            symbol.st_name < (size_t)(names.end - names.at) &&
            !MS_PUSH(elf->functions, ((ms_elf_function){symbol.st_value, symbol.st_size,
                                                        (const char *)names.at + symbol.st_name})))
            return false;
    return true;
}

static int by_address(const void *left, const void *right)
{
    const ms_elf_function *a = left, *b = right;
    return a->address != b->address ? MS_ORDER(a->address, b->address)
                                    : MS_ORDER(a->size_bytes, b->size_bytes);
}

bool ms_elf_read(ms_elf *elf, const uint8_t *bytes, size_t count)
{
    const ms_cursor file = {.at = bytes, .end = bytes + count};
    ms_cursor start = file;
    Elf64_Ehdr header;
    if (!take(&start, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB)
        return true;
    const ms_cursor table = part_of(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    ms_cursor sections = table;
    Elf64_Shdr symbols = {0}, names = {0};
    for (Elf64_Shdr section; take(&sections, &section, sizeof section);) {
        if (section.sh_type == SHT_SYMTAB || (section.sh_type == SHT_DYNSYM && !symbols.sh_type))
            symbols = section;
        if (section.sh_type == SHT_NOTE && !*elf->build_id)
            ms_find_build_id(part_of(file, section.sh_offset, section.sh_size),
                             section.sh_addralign, elf->build_id);
    }
    ms_cursor linked = part_of(table, symbols.sh_link * sizeof names, sizeof names);
    bool ok = !take(&linked, &names, sizeof names) ||
              read_functions(elf, part_of(file, symbols.sh_offset, symbols.sh_size),
                             part_of(file, names.sh_offset, names.sh_size));
    MS_SORT(elf->functions, by_address);
    return ok;
}

const ms_elf_function *ms_elf_function_around(const ms_elf *elf, uint64_t address)
{
    size_t low = 0;
    MS_SEARCH(elf->functions, low, elf->functions.items[low].address <= address);
    const ms_elf_function *found = low ? &elf->functions.items[low - 1] : NULL;
    return found && address - found->address < found->size_bytes ? found : NULL;
}

const char *ms_elf_function_at(const ms_elf *elf, uint64_t address)
{
    const ms_elf_function *found = ms_elf_function_around(elf, address);
    return found ? found->name : NULL;
}
