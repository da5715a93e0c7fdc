/* Leading every call of the library's functions to our stubs.
 *
 * Wrappers in a library of our own would miss callers that were loaded earlier, and those that look
 * a function up by name, as ctypes and numba-mpi do. One missed collective would make ranks count
 * differently. So we change the addresses in the library's table of symbols, which serves all later
 * look-ups, and those that loaded objects have already looked up. No code is changed.
 */
#include "recorder.h"

#if defined(__linux__) && (defined(__x86_64__) || defined(__aarch64__))

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef const struct dl_phdr_info Object;

typedef struct {
    uintptr_t library;
    /* The address of each function under its MPI_ name. `originals` has that of PMPI_. */
    uintptr_t aliases[FUNCTIONS];
    const char *problem;
} Redirection;

static const Elf64_Phdr *segment_at(Object *object, uintptr_t address, uint32_t type)
{
    for (int at = 0; at < object->dlpi_phnum; at++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[at];
        uintptr_t offset = address - object->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == type && (address == 0 || offset < segment->p_memsz)) {
            return segment;
        }
    }
    return NULL;
}

static uintptr_t dynamic_value(Object *object, int64_t tag)
{
    const Elf64_Phdr *segment = segment_at(object, 0, PT_DYNAMIC);
    const Elf64_Dyn *entry = segment ? (Elf64_Dyn *)(object->dlpi_addr + segment->p_vaddr) : NULL;
    for (; entry != NULL && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag) {
            return entry->d_un.d_val;
        }
    }
    return 0;
}

/* Some loaders have added the object's base to such an entry, and some have not. */
static void *dynamic_table(Object *object, int64_t tag)
{
    uintptr_t value = dynamic_value(object, tag);
    return (void *)(value != 0 && value < object->dlpi_addr ? value + object->dlpi_addr : value);
}

static size_t count_symbols(Object *object)
{
    const uint32_t *hash = dynamic_table(object, DT_GNU_HASH);
    if (hash == NULL) {
        hash = dynamic_table(object, DT_HASH);
        return hash ? hash[1] : 0;
    }
    const uint32_t *buckets = hash + 4 + 2 * hash[2];
    const uint32_t *chains = buckets + hash[0];
    uint32_t last = 0;
    for (uint32_t at = 0; at < hash[0]; at++) {
        last = buckets[at] > last ? buckets[at] : last;
    }
    while (last >= hash[1] && !(chains[last - hash[1]] & 1)) {
        last++;
    }
    return last + 1;
}

static int compare_name(const void *name, const void *function)
{
    return strcmp(name, ((const Function *)function)->name);
}

/* Return the number of the function that is called MPI_name or PMPI_name, or -1. */
static int function_number(const char *symbol)
{
    symbol += symbol[0] == 'P';
    if (strncmp(symbol, "MPI_", 4) != 0) {
        return -1;
    }
    const Function *found = bsearch(symbol + 4, recorder.functions, (size_t)recorder.function_count,
                                    sizeof(Function), compare_name);
    return found ? (int)(found - recorder.functions) : -1;
}

/* Write a word of a loaded object, and leave its page as the loader did. */
static bool overwrite(Object *object, uint64_t *place, uint64_t value)
{
    uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE);
    uintptr_t page = (uintptr_t)place & ~(size - 1);
    const Elf64_Phdr *segment = segment_at(object, (uintptr_t)place, PT_LOAD);
    if (segment == NULL) {
        return false;
    }
    bool is_sealed = segment_at(object, page + size - 1, PT_GNU_RELRO) != NULL;
    int access = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (segment->p_flags & PF_W && !is_sealed) {
        *place = value;
        return true;
    }
    if (mprotect((void *)page, size, access | PROT_WRITE) != 0) {
        return false;
    }
    *place = value;
    return mprotect((void *)page, size, access) == 0;
}

static int redirect_symbols(struct dl_phdr_info *object, size_t size, void *argument)
{
    (void)size;
    Redirection *redirection = argument;
    if (segment_at(object, redirection->library, PT_LOAD) == NULL) {
        return 0;
    }
    Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    size_t count = count_symbols(object);
    /* First the PMPI_ names, since a stub must have a function to call. */
    for (const char *initial = "PM"; *initial != '\0'; initial++) {
        for (Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
            const char *name = names + symbol->st_name;
            int number = name[0] == *initial ? function_number(name) : -1;
            if (number < 0 || symbol->st_shndx == SHN_UNDEF ||
                ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) {
                continue;
            }
            uintptr_t address = object->dlpi_addr + symbol->st_value;
            if (recorder.originals[number] == NULL) {
                recorder.originals[number] = (Routine)address;
            }
            redirection->aliases[number] = address;
            uintptr_t offset = (uintptr_t)stubs[number] - object->dlpi_addr;
            if (!overwrite(object, &symbol->st_value, offset)) {
                redirection->problem = "the system protects the library's table of symbols";
                return 1;
            }
        }
    }
    redirection->problem = NULL;
    return 1;
}

static int redirect_references(struct dl_phdr_info *object, size_t size, void *argument)
{
    (void)size;
    Redirection *redirection = argument;
    if (segment_at(object, redirection->library, PT_LOAD) != NULL) {
        return 0;
    }
    const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    const int64_t tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    for (int table = 0; table < 2; table++) {
        const Elf64_Rela *entries = dynamic_table(object, tables[table][0]);
        size_t count = dynamic_value(object, tables[table][1]) / sizeof *entries;
        for (size_t at = 0; entries != NULL && at < count; at++) {
            size_t symbol = ELF64_R_SYM(entries[at].r_info);
            int number = symbol ? function_number(names + symbols[symbol].st_name) : -1;
            uint64_t *place = (uint64_t *)(object->dlpi_addr + entries[at].r_offset);
            if (number >= 0 && *place != 0 &&
                (*place == (uintptr_t)recorder.originals[number] ||
                 *place == redirection->aliases[number]) &&
                !overwrite(object, place, (uintptr_t)stubs[number])) {
                redirection->problem = "the system protects the addresses of the library's calls";
            }
        }
    }
    return 0;
}

const char *redirect_library(uintptr_t address)
{
    Redirection redirection = {.library = address, .problem = "the library was not found"};
    dl_iterate_phdr(redirect_symbols, &redirection);
    if (redirection.problem == NULL) {
        dl_iterate_phdr(redirect_references, &redirection);
    }
    return redirection.problem;
}

#else

const char *redirect_library(uintptr_t address)
{
    (void)address;
    return "calls are recorded only on Linux, for x86-64 and ARM64";
}

#endif
